package main

import (
	"cmp"
	"errors"

	"github.com/spf13/cobra"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
)

func stageCommand() *cobra.Command {
	var f workFlags
	var dir string
	cmd := &cobra.Command{
		Use:   "stage SANDBOX FILE...",
		Short: "Put files into a sandbox's /inputs",
		Long: `Copy files into a sandbox's /inputs directory under their base names, in a single
operation. If the directory does not exist, it is created with mode 0700, and belongs to
the sandbox's user.`,
		Example: "  sluice stage job-7 data.csv model.bin",
		Args: cobra.MatchAll(
			cobra.MinimumNArgs(2),
			func(_ *cobra.Command, args []string) error { return checkSandbox(args[0], "--dir") },
		),
		ValidArgsFunction: completeSandboxThenLocal,
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			return f.transfer(cmd, func(opts client.Options) (copywork.Receipt, error) {
				return c.Stage(cmd.Context(), args[1:], client.Remote{Sandbox: args[0], Path: dir}, opts)
			})
		}),
	}
	cmd.Flags().StringVar(&dir, "dir", "/inputs", "the directory in the sandbox")
	f.addCopy(cmd)
	cmd.Flag("replace").Usage = "replace the whole directory, so that it holds only these files"
	return cmd
}

func collectCommand() *cobra.Command {
	var f workFlags
	var dir string
	cmd := &cobra.Command{
		Use:   "collect SANDBOX DIR",
		Short: "Fetch the regular files under a sandbox's /outputs",
		Long: `Copy all regular files below a sandbox's /outputs directory into DIR. Symlinks, special
files and unreadable directories are skipped with a warning, and the command still
succeeds. The same applies if /outputs is missing or is a symlink.

With --detach, leave out DIR, and download the files later with "sluice work get".`,
		Example: "  sluice collect job-7 ./results",
		Args: cobra.MatchAll(
			cobra.RangeArgs(1, 2),
			func(_ *cobra.Command, args []string) error { return checkCollect(args, &f) },
		),
		ValidArgsFunction: completeSandboxThenLocal,
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			return f.transfer(cmd, func(opts client.Options) (copywork.Receipt, error) {
				return c.Collect(cmd.Context(), client.Remote{Sandbox: args[0], Path: dir}, args[len(args)-1], opts)
			})
		}),
	}
	cmd.Flags().StringVar(&dir, "dir", "/outputs", "the directory in the sandbox")
	f.addCopy(cmd)
	f.addKeep(cmd)
	return cmd
}

func checkCollect(args []string, f *workFlags) error {
	switch err := cmp.Or(checkSandbox(args[0], "--dir"), checkLocal(args[1:]...)); {
	case err != nil:
		return err
	case f.Detach && len(args) > 1:
		return errors.New("a detached collect takes no DIR; fetch its output with `sluice work get`")
	case !f.Detach && len(args) == 1:
		return errors.New("DIR is missing; the form is `sluice collect SANDBOX DIR`")
	case f.Detach:
		return f.checkNoLocalCopy()
	case args[1] == "-":
		return errors.New("collect writes to a directory; for a tar, use `sluice cp SANDBOX:/outputs/. -`")
	}
	return nil
}
