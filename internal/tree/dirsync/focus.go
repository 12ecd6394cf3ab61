package dirsync

import (
	"path"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/tree"
)

// A focus narrows an index to some paths and the directories that lead to them. It is a Bloom filter of all those. A
// path that ends in a slash stands for its entry and everything below it. A false positive only adds entries, and adds
// them on both sides.

// Focus returns the value of [copywork.Sync.Only] for these paths, none of which is the top.
func Focus(paths []string) []byte {
	members := map[string]bool{}
	for _, rel := range paths {
		for ; rel != "." && rel != "/" && !members[rel]; rel = path.Dir(rel) {
			members[rel] = true
		}
	}
	only := newBloomFilter(len(members), copywork.MaxWanted)
	for member := range members {
		only.add(member)
	}
	return only
}

// narrow reports whether a focus covers the entry at rel, and returns the focus for what is below the entry. An empty
// focus covers everything.
func narrow(only bloomFilter, rel string) (covered bool, below bloomFilter) {
	if len(only) == 0 || only.has(rel+"/") {
		return true, nil
	}
	return only.has(rel), only
}

// Unmatched returns the directories that two indexes with the focus only list in part, and that the other side does not
// have as a directory. Such a directory must be listed whole before it can be made, replaced or deleted, so its path
// ends in a slash.
func Unmatched(only []byte, a, b *Index) []string {
	return append(unmatched(only, &a.top, &b.top, ""), unmatched(only, &b.top, &a.top, "")...)
}

func unmatched(only bloomFilter, dir, other *node, prefix string) (paths []string) {
	for i := range dir.children {
		child := &dir.children[i]
		rel := tree.Join(prefix, child.Name)
		if _, below := narrow(only, rel); below == nil || !child.Kind.IsDir() {
			continue
		}
		if namesake := other.child(child.Name); namesake != nil && namesake.Kind.IsDir() {
			paths = append(paths, unmatched(only, child, namesake, rel)...)
		} else {
			paths = append(paths, rel+"/")
		}
	}
	return paths
}
