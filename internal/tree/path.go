package tree

import "example.com/sluice/copywork"

func Join(dir, name string) string {
	if dir == "" || dir[len(dir)-1] == '/' {
		return dir + name
	}
	return dir + "/" + name
}

func Relative(path copywork.Path) string { return path.String()[1:] }
