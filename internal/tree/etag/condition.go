package etag

import (
	"context"
	"errors"
	"slices"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/tree"
)

// Check fails with [copywork.PreconditionFailed] unless c holds for what is at path. Otherwise it returns the
// condition to give to [Recheck], in which the file's own ETag has replaced any digest that matched.
func Check(ctx context.Context, v tree.Volume, path copywork.Path, c copywork.Condition) (copywork.Condition, error) {
	err := judge(ctx, v, path, c, func(f *File, etags []string) (bool, error) {
		matches, err := f.Matches(ctx, etags...)
		if matches && namesVersions(c.IfMatch) {
			c.IfMatch = []string{f.ETag}
		}
		return matches, err
	})
	return c, err
}

// Recheck judges a condition that [Check] has returned. It never reads a large file, so it is quick.
func Recheck(v tree.Volume, path copywork.Path, c copywork.Condition) error {
	return judge(context.Background(), v, path, c, func(f *File, etags []string) (bool, error) {
		return slices.Contains(etags, f.ETag), nil
	})
}

// ExistsError returns the error for a name that is taken, although a condition required it to be free.
func ExistsError(at string) error {
	return copywork.Errorf(copywork.PreconditionFailed, "%s exists already", at).
		WithRemedy("Nothing was changed. Choose another name, or leave out the condition to replace it.")
}

// namesVersions reports whether etags can match only certain versions of a regular file.
func namesVersions(etags []string) bool {
	return len(etags) > 0 && !slices.Contains(etags, copywork.AnyETag)
}

// A matcher reports whether one of etags stands for the file.
type matcher func(f *File, etags []string) (bool, error)

func judge(ctx context.Context, v tree.Volume, path copywork.Path, c copywork.Condition, match matcher) error {
	if c.IsZero() {
		return nil
	}
	there, err := v.Lookup(path)
	switch {
	case err != nil:
		return err
	case !there.Exists && len(c.IfMatch) > 0:
		return copywork.Errorf(copywork.PreconditionFailed, "%s does not exist", v.Show(path)).
			WithRemedy("Nothing was changed. Check the path, or leave out the condition.")
	case there.Exists && slices.Contains(c.IfNoneMatch, copywork.AnyETag):
		return ExistsError(v.Show(path))
	case !there.Exists, !namesVersions(c.IfMatch) && !namesVersions(c.IfNoneMatch):
		return nil
	case there.Mode.IsRegular():
		return judgeFile(ctx, v, path, c, match)
	case namesVersions(c.IfMatch):
		return copywork.Errorf(copywork.PreconditionFailed, "%s is not a regular file, so it has no ETag", v.Show(path)).
			WithRemedy("Nothing was changed. Name the file itself, or leave out the condition.")
	}
	return nil
}

func judgeFile(ctx context.Context, v tree.Volume, path copywork.Path, c copywork.Condition, match matcher) error {
	f, err := Open(ctx, v, path)
	if isNoLongerAFile(err) {
		return copywork.Errorf(copywork.PreconditionFailed, "%s was removed or replaced a moment ago", v.Show(path)).
			WithRemedy(readAgain)
	}
	if err != nil {
		return err
	}
	defer f.Close()
	if namesVersions(c.IfMatch) {
		matches, err := match(f, c.IfMatch)
		if err != nil {
			return err
		}
		if !matches {
			return f.changedError()
		}
	}
	matches, err := match(f, c.IfNoneMatch)
	if err != nil || !matches {
		return err
	}
	return copywork.Errorf(copywork.PreconditionFailed, "%s has an ETag that the condition rules out", v.Show(path)).
		WithRemedy("Nothing was changed. Leave out the condition to change the file all the same.")
}

func isNoLongerAFile(err error) bool {
	codes := []copywork.Code{copywork.NotFound, copywork.Symlink, copywork.IsADirectory, copywork.NotRegular}
	return slices.ContainsFunc(codes, func(code copywork.Code) bool { return errors.Is(err, code) })
}
