"""The page of combinations is whole and current. Learning in every cell takes too long to repeat here."""

import itertools

import pytest
from combinations import FAILS, FUNCTIONS, LEARNS, METHODS, SOURCES, attempt, read

CELLS = read()


def test_the_page_has_every_cell_and_every_method_works_somewhere():
    assert CELLS.keys() == set(itertools.product(SOURCES, METHODS, FUNCTIONS)) and FAILS not in CELLS.values()
    assert {method for (_, method, _), said in CELLS.items() if said == LEARNS} == set(METHODS)


@pytest.mark.parametrize("source", SOURCES)
def test_refusals_are_as_the_page_says(source):
    refused = {cell: said for cell, said in CELLS.items() if cell[0] == source and said != LEARNS}
    assert {cell: attempt(*cell) for cell in refused} == refused


@pytest.mark.parametrize("source", SOURCES)
def test_a_cell_learns(source):
    assert attempt(source, "q", "table") == LEARNS
