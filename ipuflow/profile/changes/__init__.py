"""What has changed from one run to another."""
