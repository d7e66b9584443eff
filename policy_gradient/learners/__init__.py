"""The learners, and the table that names them."""
