package copywork

import "regexp"

var labelPattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,254}$`)

// CheckLabel checks the name of a sandbox or provider, or a work's id.
// The argument what names the thing that is checked, for the error's message.
func CheckLabel(what, s string) error {
	if !labelPattern.MatchString(s) {
		return Errorf(InvalidRequest, "%q is not a valid %s", s, what).
			WithRemedy("Start with a letter or digit, then use up to 254 letters, digits, '_', '.' and '-'.")
	}
	return nil
}
