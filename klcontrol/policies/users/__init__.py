"""Reading and checking what users' own functions and tables give."""
