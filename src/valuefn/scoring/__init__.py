"""The one scorer: policies play the same episodes, for evaluations, races, verdicts and studies."""
