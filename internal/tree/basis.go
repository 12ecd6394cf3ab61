package tree

import (
	"fmt"

	"example.com/sluice/copywork"
)

// Basis returns text that tells a directory apart from a later directory with the same name.
func Basis(id FileID) string { return fmt.Sprintf("%x-%x", id.Inode, id.Birth) }

// CheckBasis fails if the directory that was indexed is no longer at path. Changes that were computed for one
// directory must not be applied to another.
func (v Volume) CheckBasis(path copywork.Path, indexed string) error {
	there, err := v.Lookup(path)
	if err == nil && indexed != "" && (!there.Exists || Basis(there.ID) != indexed) {
		return copywork.Errorf(copywork.SourceChanged, "%s was removed or replaced during the sync", v.Show(path)).
			WithRemedy("Nothing was changed. Try again.")
	}
	return err
}
