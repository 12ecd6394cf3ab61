package broker

import (
	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/fleet"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/secret"
)

// encryptEnv encrypts a command's environment, so that only its provider can read it.
func encryptEnv(w *work.Work, link *fleet.Link) (err error) {
	if w.Request.Command == nil {
		return nil
	}
	command := *w.Request.Command
	command.SealedEnv = nil
	if len(command.Env) > 0 {
		if len(link.SealingKey) == 0 {
			const message = "the agent of %s sent no key to encrypt a command's environment with"
			return copywork.Errorf(copywork.Unsupported, message, w.Provider).WithRemedy("Upgrade sluice-agent there.")
		}
		command.SealedEnv, err = secret.Seal(link.SealingKey, w.ID, command.Env)
	}
	command.Env, w.Request.Command = nil, &command
	return err
}
