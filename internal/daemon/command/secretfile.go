package command

import (
	"cmp"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
)

// serviceGroup is the packaged service's group, which owns its config folder.
const serviceGroup = "mailqueued"

// shareWithService lets the packaged service read a secret file that root has
// made in its config folder. Anywhere else the file stays its owner's alone.
func shareWithService(path string) error {
	group, groupErr := user.LookupGroup(serviceGroup)
	folder, folderErr := os.Stat(filepath.Dir(path))
	if os.Geteuid() != 0 || groupErr != nil || folderErr != nil {
		return nil
	}
	gid := int(folder.Sys().(*syscall.Stat_t).Gid)
	if strconv.Itoa(gid) != group.Gid {
		return nil
	}
	return cmp.Or(os.Chown(path, -1, gid), os.Chmod(path, 0o640))
}
