// Package buildinfo tells the programs their version.
package buildinfo

import "runtime/debug"

// version is set by a packager, with -ldflags "-X example.com/mailqueued/internal/buildinfo.version=…".
var version string

// Version returns the packager's version, or else the one that Go derived from the checkout.
func Version() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
