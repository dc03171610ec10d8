package postgres

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
)

// ErrMissing means that PostgreSQL is not installed.
var ErrMissing = errors.New("this needs a PostgreSQL server's programs: apt-get install postgresql")

// An installation says where PostgreSQL's programs are, and who runs them.
type installation struct {
	bin     string
	account *syscall.Credential // nil for the present user
}

// findPrograms returns the first folder that has all the programs: on the PATH,
// which is how to choose a version, or else Debian's newest.
func findPrograms() (string, error) {
	debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin") // the pattern is well formed
	slices.Reverse(debian)
	for _, dir := range append(filepath.SplitList(os.Getenv("PATH")), debian...) {
		lacks := func(program string) bool {
			_, err := exec.LookPath(filepath.Join(dir, program))
			return err != nil
		}
		if !slices.ContainsFunc([]string{"initdb", "postgres", "pg_basebackup"}, lacks) {
			return dir, nil
		}
	}
	return "", ErrMissing
}

func findInstallation() (installation, error) {
	bin, err := findPrograms()
	if err != nil {
		return installation{}, err
	}
	installed := installation{bin: bin}
	if os.Geteuid() != 0 {
		return installed, nil
	}
	account, err := user.Lookup("postgres")
	if err != nil {
		return installation{}, fmt.Errorf("PostgreSQL refuses to run as root: %w", err)
	}
	uid, uidErr := strconv.ParseUint(account.Uid, 10, 32)
	gid, gidErr := strconv.ParseUint(account.Gid, 10, 32)
	installed.account = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	return installed, errors.Join(uidErr, gidErr)
}

// tempDir makes a folder that the server's account owns.
func (i installation) tempDir() (string, error) {
	dir, err := os.MkdirTemp("", "mailqueued-postgres-")
	if err != nil || i.account == nil {
		return dir, err
	}
	return dir, os.Chown(dir, int(i.account.Uid), int(i.account.Gid))
}
