package tree

import (
	"fmt"

	"example.com/sluice/copywork"
)

// Basis tells a directory from another of its name.
func Basis(id FileID) string { return fmt.Sprintf("%x-%x", id.Inode, id.Birth) }

// CheckBasis fails if a directory was indexed and is no longer at path. The changes to
// one tree, or to one incarnation, would make nonsense of another.
func (v Volume) CheckBasis(path copywork.Path, indexed string) error {
	there, err := v.Lookup(path)
	if err == nil && indexed != "" && (!there.Exists || Basis(there.ID) != indexed) {
		return copywork.Errorf(copywork.SourceChanged, "%s was removed or replaced during the sync", v.Show(path)).WithRemedy("Nothing was changed. Try again.")
	}
	return err
}
