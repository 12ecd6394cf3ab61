package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"example.com/sluice/client"
	"example.com/sluice/cmd/internal/cli"
	"example.com/sluice/copywork"
)

func bundleCommand() *cobra.Command {
	return group(
		"bundle",
		"Keep a file or a tree on the hub, and place it in many sandboxes",
		"  sluice bundle create ./repo --name repo\n  sluice bundle place repo job-7:/work job-8:/work",
		bundleCreateCommand(),
		bundlePlaceCommand(),
		bundleGetCommand(),
		listCommand(
			"bundle",
			"List the bundles that your key can use, newest first",
			func(cmd *cobra.Command, c *client.Client) error {
				return printAll(cmd, c.Bundles(cmd.Context()), "ID NAME TYPE SIZE CREATED EXPIRES", bundleRow)
			},
		),
		onBundle("show", "Describe a bundle", func(cmd *cobra.Command, c *client.Client, bundle string) error {
			b, err := c.Bundle(cmd.Context(), bundle)
			if err != nil {
				return err
			}
			return printBundle(cmd, b)
		}),
		onBundle("rm", "Remove a bundle from the hub", func(cmd *cobra.Command, c *client.Client, bundle string) error {
			b, err := c.RemoveBundle(cmd.Context(), bundle)
			if err != nil {
				return err
			}
			return printLine(cmd, b, "Removed the bundle "+b.ID+".")
		}),
	)
}

var completeBundle = completeID((*client.Client).Bundles, func(b client.Bundle) string { return cmp.Or(b.Name, b.ID) })

func onBundle(verb, short string, act action) *cobra.Command {
	return actionCommand(verb+" BUNDLE", short, "  sluice bundle "+verb+" repo", completeBundle, act)
}

func bundleType(b client.Bundle) string {
	if b.Format == copywork.FormatFile {
		return "file"
	}
	return "tree"
}

func bundleRow(b client.Bundle) []string {
	return []string{b.ID, cmp.Or(b.Name, "-"), bundleType(b), size(b.Size), when(b.CreatedAt), when(b.ExpiresAt)}
}

func printBundle(cmd *cobra.Command, b client.Bundle) error {
	return printOne(cmd, b, [][2]string{
		{"id", b.ID},
		{"name", b.Name},
		{"type", bundleType(b)},
		{"filename", b.Filename.String()},
		{"source", b.Source},
		{"size", size(b.Size)},
		{"sha256", b.SHA256},
		{"key", b.Key},
		{"created", when(b.CreatedAt)},
		{"expires", when(b.ExpiresAt)},
	}...)
}

func bundleCreateCommand() *cobra.Command {
	var f workFlags
	var name string
	var ttl time.Duration
	cmd := &cobra.Command{
		Use:   "create SRC",
		Short: "Store a file or a directory's contents as a bundle, and print its id",
		Long: `Store a file, or a directory's contents, on the hub as a bundle, and print its id. SRC
is a local path, SANDBOX:PATH, or "-" for a tar on stdin.

A bundle never changes. It belongs to your key, and counts against the key's quota until
it expires or is removed.`,
		Example: `  sluice bundle create ./repo --name repo --gitignore
  sluice bundle create builder:/work/node_modules --ttl 30d
  git archive HEAD | sluice bundle create -`,
		Args:              cobra.MatchAll(cobra.ExactArgs(1), noneEmpty("name", "ttl"), checkNoTarFromTerminal),
		ValidArgsFunction: completeRemoteOrLocal,
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			began := time.Now()
			r, err := f.withProgress(func(opts client.Options) (copywork.Receipt, error) {
				return createBundle(cmd.Context(), c, args[0], client.BundleOptions{
					Name: name, TTL: ttl, ID: opts.ID, Progress: opts.Progress, Compress: opts.Compress,
					Include: opts.Include, Exclude: opts.Exclude, AllowEmpty: opts.AllowEmpty, GitIgnore: opts.GitIgnore,
					Strict: opts.Strict, FollowLinks: opts.FollowLinks,
				})
			})
			if err != nil {
				return conclude(cmd, r, err)
			}
			warnOfSkips(r)
			b, err := c.Bundle(cmd.Context(), r.ID)
			if gone := errors.Is(err, copywork.NotFound) || errors.Is(err, copywork.Expired); gone && f.ID != "" {
				return copywork.AsError(err).WithRemedy("This --id was used for a bundle that no longer exists. Use a new --id.")
			}
			if err != nil {
				return err
			}
			if !f.quiet && !cli.JSON(cmd) {
				fmt.Fprintf(os.Stderr, "Stored %s on the hub in %s. The bundle expires at %s.\n",
					size(b.Size), time.Since(began).Round(time.Millisecond), when(b.ExpiresAt))
			}
			return printLine(cmd, b, b.ID)
		}),
	}
	f.addSelection(cmd)
	f.addStrict(cmd)
	f.addQuiet(cmd)
	cmd.Flags().StringVar(&name, "name", "", "a `NAME` that your key can use in place of the id")
	cmd.Flags().Var((*durationFlag)(&ttl), "ttl", "how long the hub keeps the bundle (default 7d)")
	return cmd
}

func checkNoTarFromTerminal(_ *cobra.Command, args []string) error {
	if args[0] == "-" && isTerminal(os.Stdin) {
		return errTarAtTerminal
	}
	return nil
}

func createBundle(
	ctx context.Context,
	c *client.Client,
	src string,
	opts client.BundleOptions,
) (copywork.Receipt, error) {
	switch {
	case isRemote(src):
		return c.CreateBundleFromSandbox(ctx, mustRemote(src), opts)
	case src == "-":
		return c.CreateBundleFromArchive(ctx, os.Stdin, opts)
	}
	return c.CreateBundle(ctx, src, opts)
}

func bundlePlaceCommand() *cobra.Command {
	var f workFlags
	cmd := &cobra.Command{
		Use:   "place BUNDLE SANDBOX:PATH...",
		Short: "Copy a bundle into one or more sandboxes",
		Long: `Copy a bundle into one or more sandboxes. If the bundle is a tree, its contents go into
the directory PATH. If it is a file, it is written to PATH, or inside PATH if that is a
directory. Each host downloads the bundle from the hub once, and caches it.

Each destination is a separate copy with its own receipt. If one copy fails, the others
continue, and the command then exits with an error. With --json, the receipts are
printed as one array.`,
		Example: `  sluice bundle place repo job-7:/work job-8:/work
  sluice bundle place repo job-7:/work --replace --owner 1000:1000`,
		Args: cobra.MatchAll(
			cobra.MinimumNArgs(2),
			func(cmd *cobra.Command, args []string) error { return allRemote(cmd, args[1:]) },
		),
		ValidArgsFunction: func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
			if len(args) == 0 {
				return completeBundle(cmd, args, typed)
			}
			return completeRemote(cmd, args, typed)
		},
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			var destinations []client.Remote
			for _, arg := range args[1:] {
				destinations = append(destinations, mustRemote(arg))
			}
			receipts, err := c.PlaceBundle(cmd.Context(), args[0], destinations, client.PlaceOptions{
				Replace: f.Replace, Strict: f.Strict, NoFsync: f.NoFsync, FollowLinks: f.FollowLinks,
				Owner: f.Owner, ID: f.ID, Detach: f.Detach,
			})
			if len(receipts) == 0 {
				return err
			}
			if cli.JSON(cmd) {
				return errors.Join(cli.Shown(err), cli.PrintJSON(os.Stdout, receipts))
			}
			return errors.Join(err, f.printPlacements(receipts))
		}),
	}
	f.addID(cmd)
	f.addDetach(cmd)
	addFollowLinks(cmd, &f.FollowLinks)
	f.addReceiver(cmd)
	f.addReplace(cmd)
	return cmd
}

// printPlacements says how each placement went. The failure of a single one is left to the command's own error.
func (f *workFlags) printPlacements(receipts []copywork.Receipt) error {
	for _, r := range receipts {
		warnOfReceipt(r)
		switch {
		case r.Error != nil && len(receipts) > 1:
			note("%s: %s [%s]", subject(r), r.Error.Message, r.Error.Code)
		case r.Error != nil:
		case f.Detach:
			if err := writeRow(os.Stdout, r.ID); err != nil {
				return err
			}
		case !f.quiet:
			fmt.Fprintf(os.Stderr, "Placed %s in %s.\n", amount(r), subject(r))
		}
	}
	return nil
}

func bundleGetCommand() *cobra.Command {
	var f workFlags
	cmd := &cobra.Command{
		Use:   "get BUNDLE DST",
		Short: "Copy a bundle to the local disk",
		Long: `Copy a bundle to the local disk. If the bundle is a tree, its contents go into the
directory DST. If it is a file, it is written to DST, or inside DST if that is a
directory. If DST is "-", the file, or a tar of the tree, is written to stdout.`,
		Example: "  sluice bundle get repo ./repo",
		Args: cobra.MatchAll(
			cobra.ExactArgs(2),
			func(_ *cobra.Command, args []string) error { return checkGet(args[1], &f) },
		),
		ValidArgsFunction: completeBundle,
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			return f.transfer(cmd, func(opts client.Options) (copywork.Receipt, error) {
				if args[1] != "-" {
					return c.FetchBundle(cmd.Context(), args[0], args[1], client.FetchBundleOptions{
						Replace: f.Replace, Strict: f.Strict, NoFsync: f.NoFsync, UnsafeLinks: f.UnsafeLinks,
						Owner: f.Owner, Progress: opts.Progress,
					})
				}
				return fetchToStdout(cmd, func(w io.Writer) (copywork.Receipt, error) {
					return c.FetchBundleTo(cmd.Context(), args[0], w)
				})
			})
		}),
	}
	f.addReceiver(cmd)
	f.addReplace(cmd)
	f.addLinks(cmd)
	return cmd
}
