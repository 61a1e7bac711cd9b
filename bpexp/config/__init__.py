"""From overrides to validated, frozen run configs."""
