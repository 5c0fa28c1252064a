"""The exact solution of a compiled simulator that has few enough states."""
