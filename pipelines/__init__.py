"""The named recipes. Installs as `compress.pipelines`."""
