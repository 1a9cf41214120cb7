"""Where rows come from. A source plans pieces; a worker reads each piece into an Arrow batch."""
