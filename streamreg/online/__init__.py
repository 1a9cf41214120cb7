"""The learners and their compiled step."""
