"""BP against the learners, on layouts that are played under both costs."""
