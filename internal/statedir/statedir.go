// Package statedir says where a daemon keeps its data unless told otherwise, so
// that the daemon and its clients agree.
package statedir

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
)

const (
	// System is the data folder of the packaged service.
	System = "/var/lib/mailqueued"
	// TokenFile is the name of the API token's file in a data folder.
	TokenFile = "token"
)

// Default returns the folder for a daemon that this process would start.
func Default() (string, error) {
	if dirs := own(); len(dirs) > 0 {
		return dirs[0], nil
	}
	return "", errors.New("found no data folder: none of STATE_DIRECTORY, XDG_STATE_HOME and HOME is set")
}

// Candidates returns the folders in which a client looks for a daemon's token, in order.
func Candidates() []string { return append(own(), System) }

func own() []string {
	var dirs []string
	// systemd joins the folders with colons if a unit has several.
	if dir, _, _ := strings.Cut(os.Getenv("STATE_DIRECTORY"), ":"); dir != "" {
		dirs = append(dirs, dir)
	}
	// The XDG Base Directory Specification says to ignore a relative path.
	if state := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(state) {
		return append(dirs, filepath.Join(state, "mailqueued"))
	}
	if home, err := os.UserHomeDir(); err == nil {
		return append(dirs, filepath.Join(home, ".local", "state", "mailqueued"))
	}
	return dirs
}
