package rig

// UseDaemons has the rig take sluice-hub and sluice-agent from dir, such as the binaries of an
// earlier release. It applies to the commands that are prepared afterwards; running daemons stay.
func (r *Rig) UseDaemons(dir string) { r.daemons = dir }
