"""Pictures for people. Nothing here changes what a model sees."""
