"""What a case is: its arrays, fields, conditions, units and forces. Nothing here touches a file."""
