package tree

import "example.com/sluice/copywork"

// Join adds a name to a slash-separated path, which may be empty.
func Join(dir, name string) string {
	if dir == "" || dir[len(dir)-1] == '/' {
		return dir + name
	}
	return dir + "/" + name
}

// Relative returns a path without its leading slash.
func Relative(path copywork.Path) string { return path.String()[1:] }
