"""From a YAML spec to typed configurations: options, ranges, overrides and resources."""
