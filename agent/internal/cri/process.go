package cri

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/anypb"

	"example.com/sluice/agent/internal/container"
)

// processType is how containerd names the JSON of a process in the OCI runtime specification.
const processType = "types.containerd.io/opencontainers/runtime-spec/1/Process"

// processFor describes a command to containerd. It starts from the container's own process, and keeps every field that
// it does not change, so that the command has the same capabilities, limits and security profiles.
func (h *Handle) processFor(spec container.ExecSpec) (*anypb.Any, error) {
	var status struct {
		RuntimeSpec struct {
			Process map[string]json.RawMessage `json:"process"`
		} `json:"runtimeSpec"`
		Config struct {
			Linux struct {
				SecurityContext struct {
					SupplementalGroups []uint32 `json:"supplemental_groups"`
				} `json:"security_context"`
			} `json:"linux"`
		} `json:"config"`
	}
	if err := json.Unmarshal([]byte(h.statusJSON), &status); err != nil {
		return nil, err
	}
	var env []string
	_ = json.Unmarshal(status.RuntimeSpec.Process["env"], &env) // A container may have no variables.

	process := map[string]any{}
	for name, value := range status.RuntimeSpec.Process {
		process[name] = value
	}
	process["args"] = spec.Args
	process["cwd"] = spec.Workdir
	process["terminal"] = spec.Terminal != nil
	if size := spec.Terminal; size != nil {
		process["consoleSize"] = map[string]uint16{"height": size.Rows, "width": size.Columns}
		env = append(env, "TERM=xterm")
	}
	process["env"] = lastOfEachName(append(env, spec.Env...))
	if spec.User != "" {
		var uid, gid uint32
		if _, err := fmt.Sscanf(spec.User, "%d:%d", &uid, &gid); err != nil {
			return nil, fmt.Errorf("the user %q is not UID:GID", spec.User)
		}
		// Another user gets the groups that the pod gives everyone, such as its fsGroup, and not those of its own user.
		groups := append(status.Config.Linux.SecurityContext.SupplementalGroups, gid)
		process["user"] = map[string]any{"uid": uid, "gid": gid, "additionalGids": groups}
	}
	value, err := json.Marshal(process)
	return &anypb.Any{TypeUrl: processType, Value: value}, err
}

// lastOfEachName drops the variables that a later one replaces. Runtimes differ in which of two they would take.
func lastOfEachName(env []string) (kept []string) {
	seen := map[string]bool{}
	for _, variable := range slices.Backward(env) {
		if name, _, _ := strings.Cut(variable, "="); !seen[name] {
			seen[name] = true
			kept = append(kept, variable)
		}
	}
	slices.Reverse(kept)
	return kept
}
