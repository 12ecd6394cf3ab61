package pack

import "example.com/sluice/internal/tree"

const (
	// maxLinkMemory bounds the memory for files whose other names are still to
	// come. Beyond it, or beyond what can be borrowed, a file with several names is sent once for each.
	maxLinkMemory = 32 << 20
	linkCost      = 96
)

type inode struct {
	device uint64
	id     tree.FileID
}

type firstName struct {
	name string
	size int64
	left uint32
}

func (p *packer) rememberName(name string, info tree.Info) {
	if info.Links > 1 && !p.sel.RegularOnly && p.hasRoomForLink() {
		p.links[inode{info.Device, info.ID}] = &firstName{name, info.Size, info.Links - 1}
		p.linkBytes += len(name) + linkCost
	}
}

func (p *packer) hasRoomForLink() bool {
	if p.linkBytes >= maxLinkMemory {
		return false
	}
	return p.linkBytes < tree.MemoryStep+p.linkMemory.Amount() || p.linkMemory.Grow(tree.MemoryStep)
}

// earlierName returns the name under which this inode is in the tar already.
func (p *packer) earlierName(info tree.Info) *firstName {
	key := inode{info.Device, info.ID}
	first := p.links[key]
	if first == nil || info.Links < 2 {
		return nil
	}
	first.left--
	if first.left == 0 {
		delete(p.links, key)
		p.linkBytes -= len(first.name) + linkCost
	}
	return first
}
