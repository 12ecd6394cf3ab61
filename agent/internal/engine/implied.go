package engine

import (
	"slices"
	"strings"

	"example.com/sluice/agent/internal/container"
)

// impliedMounts returns what an engine mounts of its own accord, and leaves out of its list of mounts.
// Where the engine's reply does not settle whether it will mount something, that mount is included.
func (c *Container) impliedMounts(podman bool, spec *container.Spec) []container.Mount {
	provided := c.providedPaths(podman)
	var tmpfs []string
	if spec != nil {
		for _, m := range spec.Mounts {
			if m.Type == container.TypeTmpfs {
				tmpfs = append(tmpfs, m.Destination)
			} else {
				provided = append(provided, m.Destination)
			}
		}
	} else if podman {
		tmpfs = c.podmanTmpfs()
	}

	var mounts []container.Mount
	for _, destination := range tmpfs {
		mounts = append(mounts, container.Mount{Type: container.TypeTmpfs, Destination: destination, RW: true, Implied: true})
	}
	for _, destination := range provided {
		mounts = append(mounts, container.Mount{Type: container.TypeProvided, Destination: destination, Implied: true})
	}
	return mounts
}

func (c *Container) providedPaths(podman bool) []string {
	paths := []string{"/etc/resolv.conf"}
	if !c.UseImageHosts && !slices.Contains(c.Config.CreateCommand, "--no-hosts") {
		paths = append(paths, "/etc/hosts")
	}
	if !c.UseImageHostname {
		paths = append(paths, "/etc/hostname")
	}
	for _, device := range c.HostConfig.Devices {
		paths = append(paths, device.PathInContainer)
	}
	if !podman {
		if c.HostConfig.Init {
			paths = append(paths, "/sbin/docker-init")
		}
		return paths
	}
	paths = append(paths, "/run/.containerenv", "/run/secrets")
	if c.HostConfig.Init {
		paths = append(paths, "/run/podman-init")
	}
	if c.Config.Timezone != "" {
		paths = append(paths, "/etc/localtime")
	}
	return append(paths, c.secretTargets()...)
}

// secretTargets returns the secrets that Podman mounts outside /run/secrets. Before the first start, only
// the command line names them.
func (c *Container) secretTargets() (targets []string) {
	for _, secret := range c.Config.Secrets {
		for _, arg := range c.Config.CreateCommand {
			options := splitOptions(strings.TrimPrefix(arg, "--secret="))
			if !slices.Contains(options, secret.Name) && !slices.Contains(options, "source="+secret.Name) {
				continue
			}
			for _, option := range options {
				if target, ok := strings.CutPrefix(option, "target=/"); ok {
					targets = append(targets, "/"+target)
				}
			}
		}
	}
	return targets
}

// podmanTmpfs returns where Podman puts a tmpfs for --read-only and for --systemd.
func (c *Container) podmanTmpfs() (paths []string) {
	if c.HostConfig.ReadonlyRootfs && !slices.Contains(c.Config.CreateCommand, "--read-only-tmpfs=false") {
		paths = append(paths, "/run", "/tmp", "/var/tmp")
	}
	if c.Config.SystemdMode {
		paths = append(paths, "/run", "/run/lock", "/tmp", "/var/log/journal")
	}
	return paths
}
