"""The context of the current app call, and the recording of its spans and usage."""
