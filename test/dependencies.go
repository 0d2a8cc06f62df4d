//go:build tools

// Package test keeps in go.mod what only the library and its own tests import, so
// that they can run here too, on this module's k8s.io version:
//
//	go test -C test github.com/ccmkit/ccmkit/...
package test

import (
	_ "pgregory.net/rapid"

	_ "github.com/ccmkit/ccmkit/cloudprovider/gce"
)
