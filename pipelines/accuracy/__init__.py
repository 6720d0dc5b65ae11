"""The learners' accuracy beside that of their peers."""
