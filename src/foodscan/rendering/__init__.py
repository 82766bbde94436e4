"""Views and training samples of a measured item: cameras, lighting, renderers, backgrounds and point sampling."""
