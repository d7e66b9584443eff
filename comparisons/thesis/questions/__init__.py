"""The questions that the thesis leaves open: larger teams, generalisation, the endless hunt."""
