package broker

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"syscall"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/auth"
	"example.com/sluice/hub/internal/fleet"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/live"
	"example.com/sluice/internal/op"
	"example.com/sluice/internal/secret"
)

// sealCommand encrypts a command's environment and stdin, so that only its provider can read them.
func sealCommand(w *work.Work, link *fleet.Link) error {
	if w.Request.Command == nil {
		return nil
	}
	command := *w.Request.Command
	if (len(command.Env) > 0 || len(command.Stdin) > 0) && len(link.SealingKey) == 0 {
		const message = "the agent of %s sent no key to encrypt a command's environment with"
		return copywork.Errorf(copywork.Unsupported, message, w.Provider).WithRemedy("Upgrade sluice-agent there.")
	}
	var envErr, stdinErr error
	command.SealedEnv = nil
	if len(command.Env) > 0 {
		command.SealedEnv, envErr = secret.Seal(link.SealingKey, w.ID, command.Env)
	}
	if len(command.Stdin) > 0 {
		command.SealedStdin, stdinErr = secret.SealStdin(link.SealingKey, w.ID, command.Stdin)
	}
	command.Env = nil
	command.Stdin = nil
	w.Request.Command = &command
	return cmp.Or(envErr, stdinErr)
}

// Commands returns up to limit of the commands in a sandbox that key can see, oldest first, after the work with the
// given id. Those are the open commands, and the background commands whose last output is still kept.
func (b *Broker) Commands(
	ctx context.Context, key auth.Key, sandbox, after string, limit int, wait time.Duration,
) ([]copywork.Receipt, error) {
	name, provider, err := b.Fleet.Resolve(ctx, key, sandbox, fleet.LookupOptions{Wait: wait})
	if err != nil {
		return nil, err
	}
	link, err := b.Fleet.Await(ctx, provider, false, wait)
	if err != nil {
		return nil, err
	}
	incarnation, user, err := link.Find(ctx, name)
	if err != nil {
		return nil, err
	}
	var receipts []copywork.Receipt
	for len(receipts) < limit {
		page, err := b.Store.SpooledOf(ctx, provider, key.Managed(), after, pageSize)
		if err != nil {
			return nil, err
		}
		for _, w := range page {
			after = w.ID
			// A container has several names, but a work learns its incarnation only when it is accepted.
			isHere := w.Incarnation == incarnation || w.Incarnation == "" && w.Sandbox == name
			if isHere && w.Op().Effect == op.RunsCommand && (w.Open() || w.InBackground()) {
				r := w.CurrentReceipt()
				r.Command.User = cmp.Or(r.Command.User, user)
				receipts = append(receipts, r)
			}
		}
		if len(page) < pageSize {
			break
		}
	}
	return receipts[:min(len(receipts), limit)], nil
}

// Detach moves a process to the background.
func (b *Broker) Detach(ctx context.Context, id string) (work.Work, error) {
	return b.change(ctx, id, func(w *work.Work, _ time.Time) error { return work.Detach(w, b.Limits().Keep) })
}

// CommandCall says who acts on which command.
type CommandCall struct {
	Key  auth.Key
	Work work.Work
	// Request gives the kind of the live call, and nothing else.
	Request copywork.Request
	// Wait is how long an offline provider is waited for.
	Wait time.Duration
}

func (c CommandCall) liveRequest(target live.Target) LiveRequest {
	target.Work = c.Work.ID
	return LiveRequest{
		Sandbox: c.Work.Sandbox + "@" + c.Work.Provider,
		Request: c.Request,
		Wait:    c.Wait,
		Format:  copywork.FormatStreams,
		Target:  target,
	}
}

func checkIsCommand(w work.Work) error {
	if w.Op().Effect != op.RunsCommand {
		return copywork.Errorf(
			copywork.InvalidRequest,
			"work %s is of the kind %q, and runs no command",
			w.ID,
			w.Request.Kind,
		)
	}
	return nil
}

// ErrEnded refuses input or a signal for a command that has ended.
var ErrEnded = copywork.Errorf(copywork.NotRunning, "the command has ended").
	WithRemedy("`sluice work show` tells how, and `sluice logs` has its last output for a while.")

// Signal sends a signal to a command. It is sent only once for each idempotency key.
func (b *Broker) Signal(ctx context.Context, call CommandCall, signal syscall.Signal, idempotency string) error {
	if err := checkIsCommand(call.Work); err != nil {
		return err
	}
	if !call.Work.Open() {
		return ErrEnded
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	// Even without the caller's key, the broker needs one, because it repeats a call whose link was lost.
	client := fmt.Sprintf("%d %x", signal, sha256.Sum256([]byte(cmp.Or(idempotency, secret.NewID()))))
	read, err := b.OpenLive(ctx, cancel, call.Key, call.liveRequest(live.Target{Client: client, Signal: signal}))
	if err == nil {
		_, err = read.Next(ctx)
	}
	read.Close(cmp.Or(err, error(ErrCallerGone)))
	switch {
	case errors.Is(err, io.EOF):
		return nil
	case errors.Is(err, copywork.NotRunning):
		return copywork.Errorf(copywork.NotRunning, "the command has not started yet, or has just ended").
			WithRemedy("No signal was sent. `sluice work cancel` ends a command that is still waiting.")
	}
	return err
}
