package statedir

import (
	"slices"
	"testing"
)

func TestFolders(t *testing.T) {
	for _, test := range []struct {
		systemd, xdg, home string
		want               []string
	}{
		{"/a:/b", "/x", "/h", []string{"/a", "/x/mailqueued", System}},
		{"", "relative", "/h", []string{"/h/.local/state/mailqueued", System}},
		{"", "", "", []string{System}},
	} {
		t.Setenv("STATE_DIRECTORY", test.systemd)
		t.Setenv("XDG_STATE_HOME", test.xdg)
		t.Setenv("HOME", test.home)
		if got := Candidates(); !slices.Equal(got, test.want) {
			t.Errorf("%+v: candidates are %q", test, got)
		}
		dir, err := Default()
		if homeless := test.want[0] == System; homeless != (err != nil) || !homeless && dir != test.want[0] {
			t.Errorf("%+v: the default is %q, %v", test, dir, err)
		}
	}
}
