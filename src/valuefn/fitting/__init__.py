"""The one pipeline of `fit`: from a log and a method to a fitted function, and an account of it."""
