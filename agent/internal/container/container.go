// Package container describes a container in terms that belong to no one engine. It is the boundary between an
// engine's client, which is package engine for Docker and Podman and package cri for Kubernetes, and the code that all
// engines share: packages pin, owner and command.
//
// To add an engine, fill in an [Info] and implement [Engine].
package container

import (
	"context"
	"time"

	"example.com/sluice/guestfs"
)

// Engine answers questions about one container, and runs commands in it. A method fails with [Down] if the engine
// gives no answer, and with [Refusal] if the answer is an error.
type Engine interface {
	// Mounts returns the mounts that the container has, or may have at its next start. spec is the file at
	// [Info.SpecPath]. It is nil if the container runs, or if there is no usable file.
	Mounts(ctx context.Context, spec *Spec) ([]Mount, error)
	// Volume describes the volume of a mount whose type is [TypeVolume].
	Volume(ctx context.Context, name string) (*Volume, error)
	// PlannedIDs returns the user and group maps that a stopped container will get at its start.
	PlannedIDs() (guestfs.View, error)
	// MountRoot mounts the root filesystem of a stopped container. It is called only if [Info.CanMountRoot] is set.
	MountRoot(ctx context.Context) (RootMount, error)
	// CreateExec prepares a command. Nothing runs yet.
	CreateExec(ctx context.Context, spec ExecSpec) (Exec, error)
	// ReopenExec returns a command that an earlier run of the agent created at the given time. It cannot be started.
	ReopenExec(id string, created time.Time) Exec
}

// Info is what an engine said about a container at one moment.
type Info struct {
	// ID also appears in the name of the container's cgroup, which is how the agent recognises its processes.
	ID string
	State
	// User is the container's USER[:GROUP], by name or by number. It is empty for root.
	User string
	// Workdir is the working directory of the container's first process. It is empty for the root.
	Workdir      string
	ReadOnlyRoot bool
	// OverlayRoot says that the root filesystem is an overlay.
	OverlayRoot bool
	// Layers has the host's directories of that overlay, top layer first. It is empty if the engine names none.
	Layers []string
	// SpecPath is where the engine wrote the [Spec] of the last start. It is empty if the engine names none.
	SpecPath string

	// Runtime has the engine's names for what runs the container, such as "runc" or "runsc".
	Runtime string
	// RuntimeFlags are the flags that gVisor gets for a stopped container. They are nil unless they are known for certain.
	RuntimeFlags []string
	// Annotations are those that the runtime is given.
	Annotations map[string]string

	// SharesByGroup says that a volume whose top directory has the setgid bit gives its group to all that is made in it,
	// as a pod's fsGroup does.
	SharesByGroup bool
	// NeedsUserIDs says that [ExecSpec.User] must be UID:GID.
	NeedsUserIDs bool
	// CanMountRoot says that the engine can mount the root filesystem while the container is stopped.
	CanMountRoot bool
	// KeepsOutputOpen says that the engine ends a command's output before the command only if something has failed.
	KeepsOutputOpen bool
	// SubpathRemedy tells the user what to do about a mount that has [Mount.SubpathUnknown] set.
	SubpathRemedy string
}

// State is the part of an [Info] that changes during a container's life.
type State struct {
	// Pid is the container's first process. It is 0 unless the container runs or is paused.
	Pid    int
	Paused bool
	// StartedAt differs for each start.
	StartedAt string
}

// RootMount is the root filesystem of a stopped container, mounted for the agent.
type RootMount struct {
	Path string
	// EnginePid is a process in whose mount namespace Path is mounted, or 0 if none is known.
	EnginePid int
	// Unmount undoes the mount.
	Unmount func()
}
