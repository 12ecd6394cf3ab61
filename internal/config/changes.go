package config

import (
	"reflect"
	"slices"
	"strings"
)

// Changes lists the settings that differ between a running daemon's config and its file.
type Changes struct {
	// Reloaded are the settings that the daemon can apply while it runs.
	Reloaded []string
	// NeedRestart are the others.
	NeedRestart []string
}

// Reload returns running with the reloadable settings of next, and says what differs between the two. A setting in
// a table is named TABLE.KEY, and the name of a table in reloadable stands for all of its settings.
func Reload[T any](running, next T, reloadable ...string) (T, Changes) {
	var changes Changes
	eachSetting("", reflect.ValueOf(&running).Elem(), reflect.ValueOf(next), func(key string, own, theirs reflect.Value) {
		table, _, _ := strings.Cut(key, ".")
		switch {
		case reflect.DeepEqual(own.Interface(), theirs.Interface()):
		case slices.Contains(reloadable, key), slices.Contains(reloadable, table):
			own.Set(theirs)
			changes.Reloaded = append(changes.Reloaded, key)
		default:
			changes.NeedRestart = append(changes.NeedRestart, key)
		}
	})
	return running, changes
}

// eachSetting calls visit with the values that two configs of one type have for each setting.
func eachSetting(prefix string, a, b reflect.Value, visit func(key string, a, b reflect.Value)) {
	for field, value := range a.Fields() {
		switch key := tomlKey(field); {
		case key == "" || key == "-":
		case value.Kind() == reflect.Struct:
			eachSetting(prefix+key+".", value, b.FieldByIndex(field.Index), visit)
		default:
			visit(prefix+key, value, b.FieldByIndex(field.Index))
		}
	}
}
