package command

import (
	"runtime"
	"testing"
)

func TestOnlyASmallMachineGetsASpareProcessor(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	for _, c := range []struct {
		variable    string
		cores, want int
	}{{"", 2, 3}, {"", 8, 8}, {"2", 2, 2}} {
		t.Setenv("GOMAXPROCS", c.variable)
		runtime.GOMAXPROCS(c.cores)
		if addSpareProcessor(); runtime.GOMAXPROCS(0) != c.want {
			t.Errorf("%+v: got %d", c, runtime.GOMAXPROCS(0))
		}
	}
}
