from onchip.cli import main

raise SystemExit(main())
