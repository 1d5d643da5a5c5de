from rsvqa_ext.apps.cli import main

main()
