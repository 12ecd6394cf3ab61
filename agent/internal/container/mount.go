package container

import "example.com/sluice/copywork"

// The types of a [Mount] that the agent understands. An engine may name others.
const (
	TypeVolume = "volume"
	TypeBind   = "bind"
	TypeTmpfs  = "tmpfs"
	// TypeProvided is a file or directory that the engine supplies itself, such as /etc/hosts.
	TypeProvided = "provided"
	// TypeUndescribed is a mount of which the engine reports only the destination.
	TypeUndescribed = "undescribed"
)

// Mount is one mount of a container.
type Mount struct {
	Type string
	// Source is a path on the host, and Destination is a clean, absolute path in the container.
	Source, Destination string
	RW                  bool
	// Name is the name of a volume, and Subpath is the part of the volume that is mounted.
	Name, Subpath string
	// Options has every option as "name" or "name=value", wherever the engine lists it.
	// A field of Docker's --mount request has a name such as "BindOptions.NonRecursive".
	Options []string

	// Origins has further paths at which the host has the same files. The guard must allow each of them too.
	Origins []string
	// Refusal, unless nil, is why the engine's client has found that the mount must stay closed.
	Refusal *copywork.Error

	// Implied says that the engine adds this mount by itself: the user did not ask for a mount at this path.
	Implied bool
	// SubpathUnknown says that only a part of the volume may be mounted, and that the engine does not say which.
	SubpathUnknown bool
}

// Volume says how an engine stores a volume.
type Volume struct {
	Driver  string
	Options map[string]string
}

// Spec is the part of the OCI runtime's config.json that lists every mount of one start.
type Spec struct {
	Mounts []struct{ Destination, Type, Source string }
}
