package tree

// descriptorLimit returns how many handles a Windows process may have.
func descriptorLimit() int { return 1 << 24 }
