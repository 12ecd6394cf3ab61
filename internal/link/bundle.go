package link

import (
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/link/linkpb"
)

// Bundle identifies the input of a work that places a bundle. The zero value stands for any other input.
type Bundle struct {
	ID string
	// SHA256 is the digest of the bundle's blob, in hex.
	SHA256 string
	// Expires is when the hub stops offering the bundle, after which a cache has no use for it.
	Expires time.Time
}

func encodeBundle(b Bundle) *linkpb.Bundle {
	if b.ID == "" {
		return nil
	}
	return &linkpb.Bundle{Id: b.ID, Sha256: b.SHA256, Expires: timestamppb.New(b.Expires)}
}

// decodeBundle checks the id, because the agent names a directory after it.
func decodeBundle(in *linkpb.Bundle) (Bundle, error) {
	if in == nil {
		return Bundle{}, nil
	}
	if err := copywork.CheckLabel("bundle id", in.GetId()); err != nil {
		return Bundle{}, err
	}
	return Bundle{ID: in.GetId(), SHA256: in.GetSha256(), Expires: in.GetExpires().AsTime()}, nil
}
