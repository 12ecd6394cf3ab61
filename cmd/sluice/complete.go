package main

import (
	"context"
	"errors"
	"iter"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
)

const maxCompletions = 500

var errEnough = errors.New("enough")

// suggest gathers the words that find offers and that start as typed. A hub that is
// slow or down gives none. A name that a guest chose is left out if a shell or a
// terminal could take it for more than text.
func suggest(
	cmd *cobra.Command,
	typed string,
	find func(context.Context, *client.Client, func(string) error),
) (words []string) {
	c, err := connect(cmd)
	if err != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), 2*time.Second)
	defer cancel()
	find(ctx, c, func(word string) error {
		if strings.HasPrefix(word, typed) && word == copywork.Printable(word) &&
			!strings.ContainsAny(word, "`$\\\"';&|<>(){}!*?[]") {
			words = append(words, word)
		}
		if len(words) == maxCompletions {
			return errEnough
		}
		return nil
	})
	return words
}

func suggestSandboxes(cmd *cobra.Command, typed, suffix string) []string {
	return suggest(cmd, typed, func(ctx context.Context, c *client.Client, offer func(string) error) {
		for s, err := range c.Sandboxes(ctx) {
			if err != nil || offer(s.Name+"@"+s.Provider+suffix) != nil {
				return
			}
		}
	})
}

func completeRemote(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	const directive = cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveNoSpace
	dir, ok := parseRemote(typed)
	if !ok {
		return suggestSandboxes(cmd, typed, ":/"), directive
	}
	dir.Path = dir.Path[:strings.LastIndexByte(dir.Path, '/')+1]
	return suggest(cmd, typed, func(ctx context.Context, c *client.Client, offer func(string) error) {
		_, _ = c.List(ctx, dir, client.Options{}, func(e copywork.Entry) error {
			if e.Type == copywork.TypeDir {
				e.Path += "/"
			}
			return offer(dir.String() + e.Path)
		})
	}), directive
}

// completeRemoteOrLocal leaves local files to the shell.
func completeRemoteOrLocal(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	if isRemote(typed + ":") {
		if words, directive := completeRemote(cmd, args, typed); len(words) > 0 {
			return words, directive
		}
	}
	return nil, cobra.ShellCompDirectiveDefault
}

func completeSandboxThenLocal(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveDefault
	}
	return suggestSandboxes(cmd, typed, ""), cobra.ShellCompDirectiveNoFileComp
}

// completeID offers the ids of a list as the first argument.
func completeID[T any](
	list func(*client.Client, context.Context) iter.Seq2[T, error],
	id func(T) string,
) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveDefault
		}
		return suggest(cmd, typed, func(ctx context.Context, c *client.Client, offer func(string) error) {
			for item, err := range list(c, ctx) {
				if err != nil || offer(id(item)) != nil {
					return
				}
			}
		}), cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveKeepOrder
	}
}

var completeWork = completeID((*client.Client).Works, func(r copywork.Receipt) string { return r.ID })
