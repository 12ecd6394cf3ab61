package pin

import (
	"maps"
	"slices"
	"strings"

	"example.com/sluice/agent/internal/container"
)

// knownOptions has the mount options with which the container sees the directory that the engine names.
// Any other option might redirect the mount, as O and subpath do, so a mount that has one stays closed.
var knownOptions = strings.Fields(`
	defaults ro rw exec noexec suid nosuid dev nodev sync async dirsync mand nomand nosymfollow
	atime noatime diratime nodiratime relatime norelatime strictatime nostrictatime
	bind rbind private rprivate shared rshared slave rslave unbindable runbindable no-dereference
	z Z U idmap copy nocopy nocreate volume-opt consistency consistent cached delegated default

	size mode uid gid nr_inodes nr_blocks inode32 inode64 mpol huge noswap tmpcopyup notmpcopyup

	ReadOnly Consistency
	BindOptions.Propagation BindOptions.NonRecursive BindOptions.CreateMountpoint
	BindOptions.ReadOnlyNonRecursive BindOptions.ReadOnlyForceRecursive
	VolumeOptions.NoCopy VolumeOptions.Labels VolumeOptions.DriverConfig
	TmpfsOptions.SizeBytes TmpfsOptions.Mode TmpfsOptions.Options
`)

// plainVolumeOptions has the options of the local driver that leave a volume an ordinary directory.
var plainVolumeOptions = strings.Fields("uid gid size inodes noquota copy nocopy")

const plainMountRemedy = "Mount a plain volume or folder there, or use another path."

func optionName(option string) string {
	name, _, _ := strings.Cut(option, "=")
	return name
}

func (m declaredMount) hasOption(name string) bool {
	return slices.ContainsFunc(m.Options, func(option string) bool { return optionName(option) == name })
}

// checkUnderstood refuses a mount unless the agent knows what its type and each of its options mean.
func (m declaredMount) checkUnderstood() error {
	if m.Refusal != nil {
		return m.Refusal
	}
	switch m.Type {
	case container.TypeVolume, container.TypeBind, container.TypeTmpfs:
	case container.TypeProvided:
		return errProvided(m)
	case container.TypeUndescribed:
		const why = "is a mount that the engine does not describe before the start, such as one with the option O"
		return errBoundary(m.path, why).WithRemedy(plainMountRemedy)
	default:
		return errBoundary(m.path, "is a mount of the type "+m.Type).
			WithRemedy("Only volumes, bind mounts and tmpfs are entered.")
	}
	// Once the container has started, Podman lists the overlay's own options, such as lowerdir, in place of O.
	if m.hasOption("O") || m.hasOption("lowerdir") {
		return errBoundary(m.path, "is a mount with the option O, an overlay on files that others may share").
			WithRemedy(plainMountRemedy)
	}
	for _, option := range m.Options {
		if name := optionName(option); !slices.Contains(knownOptions, name) {
			return errBoundary(m.path, "is a mount with the option "+name+", which the agent does not know").
				WithRemedy(plainMountRemedy)
		}
	}
	return nil
}

// providedRemedies says how to set the files that an engine writes at each start.
var providedRemedies = map[string]string{
	"/etc/hosts":       "Create the container with --add-host",
	"/etc/hostname":    "Create the container with --hostname",
	"/etc/resolv.conf": "Create the container with --dns, --dns-search or --dns-option",
}

func errProvided(m declaredMount) error {
	remedy := "Use another path."
	if how, ok := providedRemedies[m.Destination]; ok {
		remedy = how + ", or use the file from a command in the running container."
	}
	return errBoundary(m.path, "is a mount that the engine supplies at each start").WithRemedy(remedy)
}

// mountingOption returns an option that may make the engine mount something on the volume's directory at a
// start, or "" if the volume has none.
func mountingOption(volume *container.Volume) string {
	for _, key := range slices.Sorted(maps.Keys(volume.Options)) {
		options := []string{key}
		if key == "o" {
			options = strings.Split(volume.Options[key], ",")
		}
		for _, option := range options {
			if name := optionName(option); !slices.Contains(plainVolumeOptions, strings.ToLower(name)) {
				return name
			}
		}
	}
	return ""
}
