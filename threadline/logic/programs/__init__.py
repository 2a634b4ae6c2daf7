"""What users declare: tools, agents and graphs."""
