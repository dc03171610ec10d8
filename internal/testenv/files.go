package testenv

import (
	"os"
	"path/filepath"
	"strings"
)

// Maildir returns the new mails of a maildir, which need not exist yet.
func Maildir(dir string) []string {
	entries, _ := os.ReadDir(filepath.Join(dir, "new"))
	var mails []string
	for _, entry := range entries {
		if mail, err := os.ReadFile(filepath.Join(dir, "new", entry.Name())); err == nil {
			mails = append(mails, string(mail))
		}
	}
	return mails
}

// Tail returns as much of the end of a log as is worth showing with a failed test.
func Tail(log string) string {
	const keep = 60
	lines := strings.SplitAfter(log, "\n")
	return strings.Join(lines[max(len(lines)-keep, 0):], "")
}
