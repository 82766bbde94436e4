"""RealSense recordings and cameras. Only this package uses pyrealsense2."""
