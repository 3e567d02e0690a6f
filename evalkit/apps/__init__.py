"""The app types, the resolution of app references, and the validation of app inputs."""
