package hub

import (
	"reflect"

	"example.com/sluice/internal/config"
)

// eachNumber calls do with each setting of c that is a time, a size or a count. A pointer is left out, since it can
// tell 0 from a setting that is absent.
func (c *Config) eachNumber(do func(key string, value reflect.Value)) {
	for _, table := range []struct {
		prefix string
		fields reflect.Value
	}{{"", reflect.ValueOf(c).Elem()}, {"limits.", reflect.ValueOf(&c.Limits).Elem()}} {
		for field, value := range table.fields.Fields() {
			if value.CanInt() {
				do(table.prefix+field.Tag.Get("toml"), value)
			}
		}
	}
}

// checkSigns refuses a negative setting.
func (c Config) checkSigns() (err error) {
	c.eachNumber(func(key string, value reflect.Value) {
		if err == nil && value.Int() < 0 {
			err = config.Invalid(key, "it cannot be negative")
		}
	})
	return err
}

// refuseZeros refuses a file that sets a number to 0. In a Config, 0 stands for the default, so the hub would not do
// what the file says.
func refuseZeros(path string) error {
	var probe Config
	probe.eachNumber(func(_ string, value reflect.Value) { value.SetInt(1) })
	err := config.Load(path, &probe)
	probe.eachNumber(func(key string, value reflect.Value) {
		if err == nil && value.IsZero() {
			err = config.Invalid(key, "it cannot be 0; leave it out for the default")
		}
	})
	return err
}
