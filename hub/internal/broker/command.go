package broker

import (
	"example.com/sluice/hub/internal/fleet"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/secret"
)

// sealEnv leaves a command's environment readable by its provider alone.
func sealEnv(w *work.Work, link *fleet.Link) (err error) {
	if w.Request.Command == nil {
		return nil
	}
	command := *w.Request.Command
	if command.SealedEnv = nil; len(command.Env) > 0 {
		command.SealedEnv, err = secret.Seal(link.SealingKey, w.ID, command.Env)
	}
	command.Env, w.Request.Command = nil, &command
	return err
}
