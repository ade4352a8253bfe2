"""The fault drill: a fleet at work while its workers and its Redis are broken on purpose."""
